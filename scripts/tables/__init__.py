"""The tables of the Markdown pages. Each is a function of the results folder that returns Markdown."""
