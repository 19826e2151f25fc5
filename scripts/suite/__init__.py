"""Third-party environments on which the defaults are measured."""
