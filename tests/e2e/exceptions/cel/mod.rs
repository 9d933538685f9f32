//! CEL exceptions beside Kyverno's engine and the API server.
