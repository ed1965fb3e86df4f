"""The typed project file, its overrides and the shipped presets."""
