"""The command line. It holds no clustering logic."""
