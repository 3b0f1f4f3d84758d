"""What hosts ask DNS: tunnels, and malware that tries generated domains."""
