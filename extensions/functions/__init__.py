"""Users' functions of one state, in any Python: checked, and brought into the root's form."""
