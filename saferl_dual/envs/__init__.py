"""Environments: the faces of the native simulator, the bridge to Safety-Gymnasium, and users' own."""
