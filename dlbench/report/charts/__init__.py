"""Charts. Each topic says which ones its rows call for, as data, and `drawing` draws them."""
