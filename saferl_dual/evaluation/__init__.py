"""Judging a policy apart from its training: episodes, certificates, selection and export."""
