"""What the experiments share. Like them, it uses only public names."""
