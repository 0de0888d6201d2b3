"""The data that the demo and the notebooks run on."""
