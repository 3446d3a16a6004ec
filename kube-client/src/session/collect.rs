//! Runs a command to its end in one call.

use kube_core::subresource::AttachParams;
use tokio::io::AsyncReadExt;

use super::{AttachedOutput, Execute};
use crate::{Api, Error, Result, error::SessionError};

const DEFAULT_LIMIT_BYTES: usize = 16 << 20;

/// What a command wrote, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecOutput {
    /// The exit code, which is 0 for success.
    pub exit_code: i32,
    /// The whole output.
    pub stdout: Vec<u8>,
    /// All errors.
    pub stderr: Vec<u8>,
}

impl<K: Execute> Api<K> {
    /// Runs a program in a pod with no input, and waits for its end. An exit code other than 0 is no error.
    ///
    /// ```no_run
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # async fn example(pods: kube_client::Api<Pod>) -> kube_client::Result<()> {
    /// let output = pods.exec_output("cart-0", ["ls", "/data"], &Default::default()).await?;
    /// println!("{}: {}", output.exit_code, String::from_utf8_lossy(&output.stdout));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the program cannot be started, the session is cut, or an output exceeds its limit in `params`: 16 MiB by default.
    pub async fn exec_output<I, T>(&self, name: &str, command: I, params: &AttachParams) -> Result<ExecOutput>
    where
        I: IntoIterator<Item = T>,
        T: Into<String>,
    {
        // The limits bound what is collected. The buffers on the way keep their usual size.
        let streaming = AttachParams {
            stdin: false,
            max_stdout_buf_size: None,
            max_stderr_buf_size: None,
            ..params.clone()
        };
        let mut process = self.exec(name, command, &streaming).await?;
        let stdout = collect("stdout", process.stdout(), params.max_stdout_buf_size);
        let stderr = collect("stderr", process.stderr(), params.max_stderr_buf_size);
        let (stdout, stderr, exit_code) = tokio::try_join!(stdout, stderr, process.exit_code())?;
        Ok(ExecOutput { exit_code, stdout, stderr })
    }
}

async fn collect(
    stream: &'static str,
    output: Option<AttachedOutput>,
    limit: Option<usize>,
) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), limit.unwrap_or(DEFAULT_LIMIT_BYTES));
    if let Some(output) = output {
        let read = output.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes).await;
        read.map_err(|error| error.downcast().unwrap_or_else(|other| Error::Service(other.into())))?;
    }
    if bytes.len() > limit {
        Err(Error::Session(SessionError::Overflow { stream, limit }))
    } else {
        Ok(bytes)
    }
}
