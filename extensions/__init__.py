"""Our additions to the papers. Each wraps a function of theirs, or is handed to one."""
