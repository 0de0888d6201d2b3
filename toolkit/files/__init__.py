"""Reading files however they were saved."""
