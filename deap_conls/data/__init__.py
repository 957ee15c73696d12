"""Tables: from the caller's objects, and from files."""
