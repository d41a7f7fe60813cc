"""The timed training programs: third-party baselines, and the project's presets."""
