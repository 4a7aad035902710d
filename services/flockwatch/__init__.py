"""Live anomaly detection for drone fleets."""
