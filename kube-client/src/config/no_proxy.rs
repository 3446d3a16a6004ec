//! Which servers are reached without the environment's proxy, by the rules of Go's `net/http`.

use std::net::{IpAddr, SocketAddr};

use http::Uri;
use ipnet::IpNet;

use crate::url;

/// Whether `server` is on this machine, or matches the comma-separated list `no_proxy`.
pub(super) fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = url::host(server).to_ascii_lowercase();
    let port = url::port(server);
    let address = host.parse().ok().map(|address: IpAddr| address.to_canonical());
    if host == "localhost" || address.is_some_and(|address| address.is_loopback()) {
        return true;
    }
    let rules = no_proxy.to_ascii_lowercase();
    rules.split(',').map(str::trim).any(|rule| match address {
        _ if rule == "*" => true,
        Some(address) => matches_address(rule, address, port),
        None => matches_name(rule, &host, port),
    })
}

fn matches_address(rule: &str, address: IpAddr, port: u16) -> bool {
    rule.parse().is_ok_and(|network: IpNet| network.contains(&address))
        || rule.parse().is_ok_and(|listed: IpAddr| listed.to_canonical() == address)
        || rule.parse().is_ok_and(|listed: SocketAddr| listed == SocketAddr::new(address, port))
}

/// `example.com` covers itself and its subdomains; `.example.com` and `*.example.com` only the subdomains.
fn matches_name(rule: &str, host: &str, port: u16) -> bool {
    let (domain, listed_port) = rule.split_once(':').unwrap_or((rule, ""));
    if domain.is_empty() || !(listed_port.is_empty() || listed_port.parse() == Ok(port)) {
        return false;
    }
    let parent = domain.strip_prefix("*.").or(domain.strip_prefix('.')).unwrap_or(domain);
    host == domain || host.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
}
