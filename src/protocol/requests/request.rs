//! The trait from which both a client and a server take the response type of a request.

use serde::{Serialize, de::DeserializeOwned};

pub trait Request {
    /// The enum of all requests of the protocol, which is serialized as the request line.
    type Message: Serialize;
    /// The value in the response line if the request succeeds.
    type Response: Serialize + DeserializeOwned;

    fn into_message(self) -> Self::Message;
}

pub type ResponseTo<R> = <R as Request>::Response;
