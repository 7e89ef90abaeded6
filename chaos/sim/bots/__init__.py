"""Programs that use the public SDK as traders and operators do. Each checks one promise."""
