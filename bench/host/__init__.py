"""The side of the bench that runs on the lab's host. It never imports torch."""
