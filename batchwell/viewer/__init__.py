"""The page that `batchwell view` serves: JSON and pictures from here, and the rest in static/."""
