"""Who talks to whom outside, over a month, and which of those links look like a controller's."""
