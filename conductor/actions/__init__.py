"""What users and operators can ask for, by RPC and HTTP alike. An action stores work for the engine."""
