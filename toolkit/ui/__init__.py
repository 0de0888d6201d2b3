"""What a person sees: replies as HTML, the report and the widgets."""
