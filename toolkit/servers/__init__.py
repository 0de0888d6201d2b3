"""Starting model servers on this machine."""
