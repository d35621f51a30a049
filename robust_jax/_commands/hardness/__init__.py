"""The sweep of ceilings and floors."""
