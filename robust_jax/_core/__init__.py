"""What everything else builds on. Nothing here touches a file or chooses a device."""
