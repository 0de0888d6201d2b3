"""Agreement between raters: people, judges or scorers."""
