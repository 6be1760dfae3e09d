//! Refuses a request that is too large, before it is decoded.
//!
//! A limit on bytes is not enough: an empty entry of a list takes two bytes on the wire, and hundreds once decoded.

use std::convert::Infallible;
use std::task::{Context, Poll};

use hostler_core::limits;
use hostler_core::problem::Invalid;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::NamedService;

use super::reply::error;

/// The calls that send a stream. None of their messages holds a list.
const STREAMS: [&str; 4] = ["/Upload", "/Console", "/Forward", "/WriteFile"];
/// What gRPC puts before a message.
const PREFIX: usize = 5;
/// No list lies deeper in any request.
const DEPTH: u8 = 5;

/// Passes a request on to the service only if it is within the limits.
#[derive(Clone)]
pub struct RequestLimits<S>(pub S);

impl<S: NamedService> NamedService for RequestLimits<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for RequestLimits<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<S::Response, Infallible>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let mut inner = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let is_stream = STREAMS.iter().any(|call| head.uri.path().ends_with(call));
            match if is_stream {
                Ok(body)
            } else {
                read_within_limits(body).await
            } {
                Ok(body) => inner.call(http::Request::from_parts(head, body)).await,
                Err(status) => Ok(status.into_http()),
            }
        })
    }
}

async fn read_within_limits(body: Body) -> Result<Body, Status> {
    let over = |limit: String| error(Invalid::new(format!("the request is over the limit of {limit}")));
    let bytes = match Limited::new(body, PREFIX + limits::MESSAGE.0 as usize).collect().await {
        Ok(body) => body.to_bytes(),
        Err(why) if why.is::<LengthLimitError>() => return Err(over(limits::MESSAGE.to_string())),
        Err(why) => return Err(Status::from_error(why)),
    };
    if entries(bytes.get(PREFIX..).unwrap_or_default(), DEPTH) > limits::ENTRIES {
        return Err(over(format!("{} entries", limits::ENTRIES)));
    }
    Ok(Body::new(Full::new(bytes)))
}

/// Counts the strings and messages in a message. Without the schema, text is read as a message too, for the few bytes
/// that it passes for one.
fn entries(mut bytes: &[u8], depth: u8) -> usize {
    let mut count = 0;
    while let Some(tag) = varint(&mut bytes) {
        let length = match tag & 7 {
            0 => varint(&mut bytes).map(|_| 0),
            1 => Some(8),
            2 => varint(&mut bytes),
            3 | 4 => Some(0),
            5 => Some(4),
            _ => None,
        };
        let Some(value) = length.and_then(|length| bytes.split_off(..usize::try_from(length).ok()?)) else {
            break;
        };
        if tag & 7 == 2 {
            count += 1 + depth.checked_sub(1).map_or(0, |depth| entries(value, depth));
        }
    }
    count
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    Some(
        bytes
            .split_off(..length)?
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
    )
}
