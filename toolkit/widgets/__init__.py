"""The JupyterLab workbench. Only this package imports ipywidgets."""
