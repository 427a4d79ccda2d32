"""Number formats, packed encodings and portable random bits."""
