use futures::SinkExt;
use http::{HeaderValue, Request, header::SEC_WEBSOCKET_PROTOCOL};
use kube_client::{
    Error,
    api::{AttachParams, TerminalSize},
    client::{Body, ClientBuilder},
    error::SessionError,
};
use kube_testkit::allow;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tower::util::MapRequestLayer;

use super::{POD, Site, heavy_traffic};
use crate::transport::{Outcome, assert_mentions, proxy_server::ProxyServer, soon};

async fn text(output: Option<impl AsyncRead + Unpin>) -> Outcome<String> {
    let mut text = String::new();
    soon(output.ok_or("the stream is missing")?.read_to_string(&mut text)).await?;
    Ok(text)
}

#[tokio::test]
async fn one_call_gives_the_output_and_the_exit_code_and_arguments_stay_data() -> Outcome {
    let Site { pods, node: _node, .. } = Site::new().await?;
    let arguments = ["a b", "&command=exit", "$(id); `id`", "", "100%", "é+#?\n"];
    let output =
        pods.exec_output(POD, ["echo"].into_iter().chain(arguments), &AttachParams::default()).await?;
    assert_eq!((output.exit_code, String::from_utf8(output.stdout)?), (0, arguments.join(" ") + "\n"));

    assert_eq!(pods.exec_output(POD, ["exit", "3"], &AttachParams::default()).await?.exit_code, 3);
    let output =
        pods.exec_output(POD, ["noisy", "3000000"], &AttachParams::default().container("main")).await?;
    assert_eq!((output.stderr.len(), output.stdout), (3_000_000, b"done\n".to_vec()));
    assert!(
        soon(pods.exec_output(POD, ["cat"], &AttachParams::default().stdin(true))).await?.stdout.is_empty()
    );

    let overflow =
        pods.exec_output(POD, ["noisy", "101"], &AttachParams::default().max_stderr_buf_size(100)).await;
    assert!(matches!(
        overflow,
        Err(Error::Session(SessionError::Overflow { stream: "stderr", limit: 100, .. }))
    ));
    Ok(())
}

#[tokio::test]
async fn closing_or_dropping_stdin_sends_its_end() -> Outcome {
    let site = Site::new().await?;
    let params = AttachParams::default().stdin(true);
    for (mut process, drops) in
        [(site.pods.exec(POD, ["cat"], &params).await?, true), (site.pods.attach(POD, &params).await?, false)]
    {
        let mut stdin = process.stdin();
        stdin.as_mut().unwrap().write_all(b"bread").await?;
        if drops {
            stdin = None;
        } else {
            stdin.as_mut().unwrap().shutdown().await?;
        }
        assert_eq!(text(process.stdout()).await?, "bread");
        assert_eq!(process.take_status().unwrap().await.unwrap().status.unwrap(), "Success");
        process.join().await?;
        drop(stdin);
    }
    Ok(())
}

#[tokio::test]
async fn heavy_traffic_both_ways_does_not_deadlock() -> Outcome {
    let site = Site::new().await?;
    let mut process =
        site.pods.exec(POD, ["cat"], &AttachParams::default().stdin(true).max_stdout_buf_size(4096)).await?;
    let (mut stdin, mut stdout, sent) =
        (process.stdin().unwrap(), process.stdout().unwrap(), heavy_traffic());
    // The streams outlive the handle that they were taken from.
    drop(process);
    let mut received = Vec::new();
    let write = async {
        stdin.write_all(&sent).await?;
        stdin.shutdown().await
    };
    soon(async { tokio::try_join!(write, stdout.read_to_end(&mut received)) }).await?;
    assert!(received == sent);
    Ok(())
}

#[tokio::test]
async fn stderr_that_was_not_taken_does_not_hang_stdout_and_a_late_reader_learns_of_the_loss() -> Outcome {
    let site = Site::new().await?;
    let mut process = site.pods.exec(POD, ["noisy", "5000000"], &AttachParams::default()).await?;
    assert_eq!(text(process.stdout()).await?, "done\n");
    let mut stderr = process.stderr().unwrap();
    process.join().await?;

    let mut kept = Vec::new();
    let loss = stderr.read_to_end(&mut kept).await.unwrap_err();
    assert_eq!(kept.len(), 1 << 20);
    assert_mentions(loss, &["stderr exceeded its buffer of 1048576 bytes"]);
    Ok(())
}

#[tokio::test]
async fn stderr_that_was_taken_loses_nothing_while_its_reader_pauses() -> Outcome {
    let site = Site::new().await?;
    let mut process = site.pods.exec(POD, ["noisy", "3000000"], &AttachParams::default()).await?;
    let (mut stdout, stderr) = (process.stdout().unwrap(), process.stderr());
    // The pause is the input: it is longer than a stream that was not taken is waited for.
    assert!(tokio::time::timeout(std::time::Duration::from_secs(3), stdout.read_u8()).await.is_err());
    assert_eq!(text(stderr).await?.len(), 3_000_000);
    Ok(process.join().await?)
}

#[tokio::test]
async fn a_terminal_is_told_its_size() -> Outcome {
    let site = Site::new().await?;
    let mut process = site.pods.exec(POD, ["size"], &AttachParams::interactive_tty()).await?;
    assert!(process.stderr().is_none());
    process.terminal_size().unwrap().send(TerminalSize { width: 132, height: 43 }).await?;
    assert_eq!(text(process.stdout()).await?, "132x43\n");
    Ok(())
}

#[tokio::test]
async fn v4_is_the_fallback() -> Outcome {
    let site = Site::new().await?;
    // An older server would not choose v5. This one then passes the WebSocket through to the node.
    let only_v4 = MapRequestLayer::new(|mut request: Request<Body>| {
        request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("v4.channel.k8s.io"));
        // Nor does SPDY get through here.
        if request.headers()[http::header::UPGRADE] != "websocket" {
            request.headers_mut().remove(http::header::UPGRADE);
        }
        request
    });
    let old =
        site.through(ClientBuilder::try_from(site.cluster.config().await?)?.with_layer(&only_v4).build());
    for (pods, is_v5) in [(&site.pods, site.cluster.is_at_least("1.30").await?), (&old, false)] {
        let request = kube_client::api::Request::new(pods.resource_url()).exec(
            POD,
            ["exit", "0"],
            &Default::default(),
        )?;
        assert_eq!(pods.client().connect(request).await?.supports_stream_close(), is_v5);
    }
    assert_eq!(old.exec_output(POD, ["exit", "7"], &Default::default()).await?.exit_code, 7);

    // Its stdin cannot be closed, and that does not cost the output.
    let mut process = old.exec(POD, ["cat"], &AttachParams::default().stdin(true)).await?;
    process.stdin().unwrap().write_all(b"bread").await?;
    let mut echoed = [0; 5];
    soon(process.stdout().unwrap().read_exact(&mut echoed)).await?;
    assert_eq!(&echoed, b"bread");
    Ok(())
}

#[tokio::test]
async fn refusals_come_as_the_servers_own_message() -> Outcome {
    let site = Site::new().await?;
    let refusal = async |pods: &kube_client::Api<_>, name, params| match pods
        .exec_output(name, ["echo"], &params)
        .await
    {
        Err(Error::Api(status)) => status.to_string(),
        other => panic!("{other:?}"),
    };
    let reader = site.cluster.user_in(&site.namespace, [allow("", &["pods"], &["get"])]).await?;
    let as_reader = site.through(reader.client().await?);
    assert_mentions(refusal(&as_reader, POD, AttachParams::default()).await, &["pods/exec", "403 Forbidden"]);
    assert_mentions(refusal(&site.pods, "absent", AttachParams::default()).await, &["\"absent\" not found"]);
    let elsewhere = AttachParams::default().container("a&b");
    assert_mentions(refusal(&site.pods, POD, elsewhere).await, &["container a&b is not valid for pod shell"]);

    let pending = json!({ "metadata": { "name": "pending" }, "spec": { "containers": [{ "name": "a", "image": "a" }] } });
    site.pods.create(&Default::default(), &serde_json::from_value(pending)?).await?;
    assert_mentions(
        refusal(&site.pods, "pending", AttachParams::default()).await,
        &["does not have a host assigned"],
    );

    // A node that hangs up on the server.
    let refuser = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let status = json!({ "status": { "daemonEndpoints": { "kubeletEndpoint": { "Port": refuser.local_addr()?.port() } } } });
    let nodes = kube_client::Api::<k8s_openapi::api::core::v1::Node>::all(site.pods.client().clone());
    let node = site.pods.get(POD).await?.spec.unwrap().node_name.unwrap();
    nodes.patch_status(&node, &Default::default(), &kube_client::api::Patch::Merge(status)).await?;
    let refusals = async {
        assert_mentions(refusal(&site.pods, POD, AttachParams::default()).await, &["error dialing backend"]);

        // Under v5 the server has switched protocols before it calls the node, so the failure comes as the status.
        let expected =
            if site.cluster.is_at_least("1.30").await? { "InternalError" } else { "error dialing backend" };
        let params = AttachParams::default().stdin(true);
        match async { site.pods.exec(POD, ["echo"], &params).await?.join().await }.await {
            Err(Error::Api(status)) => assert_mentions(status.to_string(), &[expected]),
            other => panic!("{other:?}"),
        }
        Ok(())
    };
    tokio::select! { done = refusals => done, _ = async { while refuser.accept().await.is_ok() {} } => Err("the listener failed".into()) }
}

#[tokio::test]
async fn what_could_not_work_is_refused_before_it_is_sent() -> Outcome {
    let site = Site::new().await?;
    let no_streams = AttachParams::default().stdout(false).stderr(false);
    assert_mentions(
        site.pods.exec(POD, ["a"], &no_streams).await.unwrap_err(),
        &["one of stdin, stdout and stderr"],
    );
    assert_mentions(
        site.pods.attach(POD, &AttachParams::default().tty(true)).await.unwrap_err(),
        &["turn stderr off"],
    );
    assert_mentions(
        site.pods.exec(POD, [""; 0], &Default::default()).await.unwrap_err(),
        &["needs a command"],
    );
    assert_mentions(
        site.pods.exec("a/b", ["a"], &Default::default()).await.unwrap_err(),
        &["may not hold '/'"],
    );
    for (ports, reason) in [(&[][..], "needs a port"), (&[0], "port 0"), (&[7, 80, 7], "twice")] {
        assert_mentions(site.pods.portforward(POD, ports).await.unwrap_err(), &[reason]);
    }
    Ok(())
}

#[tokio::test]
async fn a_session_uses_the_clients_proxy_and_certificate() -> Outcome {
    let site = Site::new().await?;
    let identity = site.cluster.client_certificate("ada", Some("system:masters"))?;
    let base64 = crate::transport::base64;
    let user = json!({ "client-certificate-data": base64(&identity.certificate_pem), "client-key-data": base64(&identity.key_pem) });
    for scheme in ["http", "socks5h"] {
        let (proxy, mut config) = (
            ProxyServer::start(site.cluster.url()).await?,
            crate::transport::config_as(&site.cluster, user.clone())?,
        );
        config.proxy_url = Some(format!("{scheme}://{}", proxy.address).parse()?);
        // The test's SOCKS server takes names only.
        config.cluster_url = site.cluster.url().replace("127.0.0.1", "localhost").parse()?;
        let output =
            site.through(config.try_into()?).exec_output(POD, ["echo", "hi"], &Default::default()).await?;
        assert_eq!((output.stdout, proxy.greetings().len()), (b"hi\n".to_vec(), 1));
    }
    Ok(())
}
