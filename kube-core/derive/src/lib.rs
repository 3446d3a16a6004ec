//! The derive macros of kube-core.
