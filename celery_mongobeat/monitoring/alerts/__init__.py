"""Alerts: when one is due, and its way through the outbox to each receiver. Also the ping URL."""
