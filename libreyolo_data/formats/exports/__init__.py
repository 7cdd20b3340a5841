"""What labelling tools and hubs export. Each format is a module whose `parse` gives `SplitAnnotations`."""
