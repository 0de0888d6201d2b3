"""Study files, forecasts and background runs."""
