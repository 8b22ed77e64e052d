"""Serving a stored array's snapshots quickly, in bounded memory."""
