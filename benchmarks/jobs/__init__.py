"""One module for each area, with a `jobs()` function that yields `Job`s."""
