"""What makes an input or a call sequence revealing. Each probe applies to every op."""
