"""The native simulator: tasks as data, one physics source, and a threaded launcher."""
