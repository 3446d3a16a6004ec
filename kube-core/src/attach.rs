//! The requests that open a session with a pod: exec, attach and port-forward.

use crate::{
    Request,
    params::{Query, require},
    request::{Built, Error, Target},
};

/// Which streams of a process to connect. By default those are stdout and stderr.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachParams {
    /// The container. A pod with only one needs no name.
    pub container: Option<String>,
    /// Whether to send input.
    pub stdin: bool,
    /// Whether to receive the output.
    pub stdout: bool,
    /// Whether to receive the errors. With a terminal they are part of the output, so this must be off.
    pub stderr: bool,
    /// Whether the process gets a terminal.
    pub tty: bool,
    /// The bytes of input that may wait to be sent: 1 MiB by default. A write waits beyond that.
    pub max_stdin_buf_size: Option<usize>,
    /// The bytes of output that may wait to be read: 1 MiB by default, and 16 MiB where all of it is collected.
    pub max_stdout_buf_size: Option<usize>,
    /// The same for the errors.
    pub max_stderr_buf_size: Option<usize>,
}

impl Default for AttachParams {
    fn default() -> Self {
        Self {
            container: None,
            stdin: false,
            stdout: true,
            stderr: true,
            tty: false,
            max_stdin_buf_size: None,
            max_stdout_buf_size: None,
            max_stderr_buf_size: None,
        }
    }
}

impl AttachParams {
    /// Input and output on a terminal, like `kubectl exec -it`.
    pub fn interactive_tty() -> Self {
        Self { stdin: true, stderr: false, tty: true, ..Self::default() }
    }

    /// Chooses the container.
    #[must_use]
    pub fn container<T: Into<String>>(self, container: T) -> Self {
        Self { container: Some(container.into()), ..self }
    }

    /// Turns the input on or off.
    #[must_use]
    pub fn stdin(self, stdin: bool) -> Self {
        Self { stdin, ..self }
    }

    /// Turns the output on or off.
    #[must_use]
    pub fn stdout(self, stdout: bool) -> Self {
        Self { stdout, ..self }
    }

    /// Turns the errors on or off.
    #[must_use]
    pub fn stderr(self, stderr: bool) -> Self {
        Self { stderr, ..self }
    }

    /// Turns the terminal on or off.
    #[must_use]
    pub fn tty(self, tty: bool) -> Self {
        Self { tty, ..self }
    }

    /// Bounds the input that waits to be sent.
    #[must_use]
    pub fn max_stdin_buf_size(self, bytes: usize) -> Self {
        Self { max_stdin_buf_size: Some(bytes), ..self }
    }

    /// Bounds the output that waits to be read.
    #[must_use]
    pub fn max_stdout_buf_size(self, bytes: usize) -> Self {
        Self { max_stdout_buf_size: Some(bytes), ..self }
    }

    /// Bounds the errors that wait to be read.
    #[must_use]
    pub fn max_stderr_buf_size(self, bytes: usize) -> Self {
        Self { max_stderr_buf_size: Some(bytes), ..self }
    }

    fn query(&self) -> Result<Query, Error> {
        require(self.stdin || self.stdout || self.stderr, "a session needs one of stdin, stdout and stderr")?;
        require(!(self.tty && self.stderr), "a terminal has no stderr of its own; turn stderr off")?;
        Ok(Query::default()
            .flag("stdin", self.stdin)
            .flag("stdout", self.stdout)
            .flag("stderr", self.stderr)
            .flag("tty", self.tty)
            .set("container", self.container.as_ref()))
    }
}

impl Request {
    /// Runs a program in a pod. No shell reads `command`: each item is one argument.
    pub fn exec<I, T>(&self, name: &str, command: I, params: &AttachParams) -> Built
    where
        I: IntoIterator<Item = T>,
        T: Into<String>,
    {
        let command: Vec<String> = command.into_iter().map(Into::into).collect();
        require(!command.is_empty(), "exec needs a command")?;
        let query =
            command.iter().fold(params.query()?, |query, argument| query.set("command", Some(argument)));
        self.read(Target::Subresource { name, subresource: "exec" }, Some(&query))
    }

    /// Connects to the process that a container runs.
    pub fn attach(&self, name: &str, params: &AttachParams) -> Built {
        self.read(Target::Subresource { name, subresource: "attach" }, Some(&params.query()?))
    }

    /// Connects to each of these ports of a pod, once.
    pub fn portforward(&self, name: &str, ports: &[u16]) -> Built {
        require(!ports.is_empty(), "port-forward needs a port")?;
        require(!ports.contains(&0), "port 0 cannot be forwarded")?;
        require(
            (1..ports.len()).all(|index| !ports[..index].contains(&ports[index])),
            "a port is given twice",
        )?;
        let ports: Vec<_> = ports.iter().map(u16::to_string).collect();
        let query = Query::default().set("ports", Some(ports.join(",")));
        self.read(Target::Subresource { name, subresource: "portforward" }, Some(&query))
    }
}
