//! A real Kubernetes control plane and a fault proxy for tests.
