//! Reaching a pod or a Service through the API server, for commands run outside the cluster.

use http::response::Parts;
use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use url::{Position, Url};

use super::{Request, Sink, Terms};
use crate::cluster::{Api, ApiError, Pod, encode, once};
use crate::sources::Failure;

/// The API server ends TLS itself, would take a token for the caller's own, and acts on headers such
/// as `Impersonate-User` with the caller's rights. Other `X-` headers mean nothing to it.
pub fn can_carry(terms: &Terms) -> bool {
    let is_inert = |name: &str| {
        name.starts_with("x-")
            && !["x-remote-", "x-forwarded-", "x-real-"].iter().any(|own| name.starts_with(own))
    };
    terms.credentials.authorization.is_none()
        && terms.identity.is_none()
        && terms.headers.keys().all(|name| is_inert(name.as_str()))
}

/// Nothing if the proxy cannot reach this URL, and the request should then be sent directly.
pub async fn send(
    api: &Api,
    url: &Url,
    pod: Option<&Pod>,
    request: &Request,
    sink: &mut Sink<'_>,
) -> Option<Result<Parts, Failure>> {
    let prefix = prefix(url, pod)?;
    let mut message = http::Request::new(kube::client::Body::from(request.body.to_vec()));
    *message.method_mut() = request.method.clone();
    *message.uri_mut() =
        format!("{prefix}{}", &url[Position::BeforePath..Position::AfterQuery]).parse().ok()?;
    *message.headers_mut() = request.headers.clone();
    let mut response = match once(api.client.send(message)).await {
        Ok(response) => response,
        Err(error) => {
            return Some(Err(error.trouble("ApiUnavailable", "use the proxy").into()));
        }
    };

    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|value| value == "application/json");
    if is_json && matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN) {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, 64 << 10).collect().await.ok()?.to_bytes();
        let refusal =
            serde_json::from_slice::<serde_json::Value>(&body).ok().filter(|body| body["kind"] == "Status");
        match refusal {
            // It refuses addresses that are not routable, such as those of a cluster on this machine.
            Some(_) if head.status == StatusCode::BAD_REQUEST => return None,
            Some(status) => {
                let error = ApiError {
                    code: Some(403),
                    retry_after: None,
                    message: crate::text::clip(status["message"].as_str()?, 400),
                };
                return Some(Err(error
                    .trouble("Forbidden", "use the proxy (from inside the cluster, pass --direct)")
                    .into()));
            }
            None => response = http::Response::from_parts(head, body.to_vec().into()),
        }
    }
    if let Some(location) = response.headers_mut().get_mut(header::LOCATION) {
        *location = unproxied(location).unwrap_or_else(|| location.clone());
    }
    Some(sink.drain(response).await)
}

fn prefix(url: &Url, pod: Option<&Pod>) -> Option<String> {
    let (resource, namespace, name) =
        match (pod, url.host_str()?.trim_end_matches('.').split('.').collect::<Vec<_>>().as_slice()) {
            (Some(pod), _) => ("pods", pod.namespace.as_str(), pod.name.as_str()),
            (None, [service, namespace, "svc", ..]) => ("services", *namespace, *service),
            _ => return None,
        };
    let (scheme, port) = (url.scheme(), url.port_or_known_default()?);
    Some(format!(
        "/api/v1/namespaces/{}/{resource}/{scheme}:{}:{port}/proxy",
        encode(namespace),
        encode(name)
    ))
}

/// The API server rewrites a redirect to lead through itself again.
fn unproxied(location: &HeaderValue) -> Option<HeaderValue> {
    let (_, proxied) = location.to_str().ok()?.split_once("/api/v1/namespaces/")?;
    let path = proxied.splitn(5, '/').nth(4)?;
    format!("/{path}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_header_that_the_api_server_acts_on_goes_through_it() {
        for (name, carried) in
            [("x-scope-orgid", true), ("impersonate-user", false), ("x-remote-user", false)]
        {
            let header = (http::HeaderName::from_static(name), HeaderValue::from_static("a"));
            assert_eq!(
                can_carry(&Terms { headers: [header].into_iter().collect(), ..Terms::default() }),
                carried
            );
        }
        assert!(!can_carry(&Terms { identity: Some("pem".into()), ..Terms::default() }));
    }

    #[test]
    fn only_pods_and_service_names_go_through_the_proxy() {
        let pod = Pod::from_json(serde_json::json!({"metadata": {"name": "p", "namespace": "n"}}));
        let via = |url: &str, pod| prefix(&url.parse().unwrap(), pod);
        assert_eq!(
            via("http://10.0.0.1:8000/m", Some(&pod)).unwrap(),
            "/api/v1/namespaces/n/pods/http:p:8000/proxy"
        );
        assert_eq!(
            via("https://s.n.svc.cluster.local/m", None).unwrap(),
            "/api/v1/namespaces/n/services/https:s:443/proxy"
        );
        assert_eq!(via("http://prometheus.example.com/m", None), None);
    }
}
