"""Confirming, shrinking and replaying a failure. This side runs beside the devices."""
