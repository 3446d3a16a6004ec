use k8s_openapi::api::authentication::v1::UserInfo;
use kube_client::core::{
    GroupVersionKind, Status,
    admission::Operation,
    response::{StatusCause, StatusDetails},
};

/// One request: who makes it, and what the handler has to say to it.
///
/// The request is allowed unless the handler denies it. All denials reach the user together.
#[derive(Debug)]
pub struct Admission {
    pub(super) operation: Operation,
    pub(super) kind: GroupVersionKind,
    pub(super) name: String,
    pub(super) namespace: Option<String>,
    pub(super) user: UserInfo,
    pub(super) is_dry_run: bool,
    pub(super) is_finalizing: bool,
    pub(super) denials: Vec<StatusCause>,
    pub(super) warnings: Vec<String>,
}

impl Admission {
    /// What is being done.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The namespace of the request. An object that is being created may not have it in its metadata yet.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Who makes the request.
    pub fn user(&self) -> &UserInfo {
        &self.user
    }

    /// Whether nothing will be stored. The handler must then have no side effects either.
    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    /// Whether the object is being deleted, and the update does nothing but remove finalizers.
    pub fn is_finalizing(&self) -> bool {
        self.is_finalizing
    }

    /// Refuses the request as forbidden (403).
    pub fn deny(&mut self, message: impl Into<String>) {
        self.denials.push(StatusCause { message: message.into(), ..StatusCause::default() });
    }

    /// Refuses the request as invalid (422), because of a field such as `spec.containers[0].image`.
    pub fn deny_field(&mut self, field: impl Into<String>, message: impl Into<String>) {
        let reason = "FieldValueInvalid".to_owned();
        self.denials.push(StatusCause { reason, message: message.into(), field: field.into() });
    }

    /// Shows the user a line, whether or not the request is allowed.
    pub fn warn(&mut self, message: impl Into<String>) {
        // A warning becomes a header, and the API server drops one that holds a control character.
        self.warnings.push(message.into().replace(char::is_control, " "));
    }

    pub(super) fn denial(&self) -> Option<Status> {
        let describe = |StatusCause { field, message, .. }: &StatusCause| match field.as_str() {
            "" => message.clone(),
            field => format!("{field}: {message}"),
        };
        let message = self.denials.iter().map(describe).reduce(|all, next| format!("{all}; {next}"))?;
        if self.denials.iter().any(|cause| cause.field.is_empty()) {
            return Some(Status::failure(&message, "Forbidden").with_code(403));
        }
        // For an invalid object, kubectl prints these in place of the message.
        let details = StatusDetails {
            name: self.name.clone(),
            group: self.kind.group.clone(),
            kind: self.kind.kind.clone(),
            causes: self.denials.clone(),
            ..StatusDetails::default()
        };
        Some(Status::failure(&message, "Invalid").with_code(422).with_details(details))
    }
}
