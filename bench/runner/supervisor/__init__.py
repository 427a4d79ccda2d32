"""Plans a job, hands its cases to ranks, and holds them to deadlines. It opens no device."""
