// amqplib reports most failures only as text. None of it holds a password.
import * as Errors from "../../../BrokerError.ts"
import { printable } from "../../telemetry/printable.ts"
import { formatHost } from "../../connection/address.ts"
import { brokerError, refusal } from "../errors.ts"
import type { Endpoint } from "../transport.ts"

type AmqpError = Error & { readonly code?: unknown }

const TLS_CODE = /CERT|^ERR_(TLS|SSL|OSSL)|^UNABLE_TO_|^INVALID_(CA|PURPOSE)|^EPROTO$/

const connectReason = (endpoint: Endpoint, error: AmqpError): Errors.Reason => {
  const address = formatHost(endpoint)
  // When every address of a name refuses, Node throws an AggregateError that has a code and no message.
  const detail = printable(error.message || String(error.code))
  if (/^Handshake terminated by server: 403|^SASL mechanism/.test(detail)) {
    const login = endpoint.external ? "the client certificate" : `the user "${printable(endpoint.username)}"`
    return new Errors.AuthenticationFailed({
      message: `RabbitMQ at ${address} refused ${login}. Check the credentials`
    })
  }
  if (detail.startsWith("Expected ConnectionOpenOk")) {
    return new Errors.VhostRefused({
      message:
        `RabbitMQ at ${address} refused the virtual host "${printable(endpoint.vhost)}". Check that it exists, that ` +
        "the user has permissions on it, and that no connection limit is reached"
    })
  }
  if (endpoint.tls !== undefined && TLS_CODE.test(String(error.code))) {
    return new Errors.TlsFailed({
      message: `TLS with ${address} failed: ${/SSL routines:[^:]*:([^:]+)/.exec(detail)?.[1] ?? detail}. Check the port and the certificates`
    })
  }
  const hint =
    endpoint.tls === undefined && /closed abruptly|ECONNRESET/.test(detail)
      ? ". If this port speaks TLS, use amqps://"
      : ""
  return new Errors.Unreachable({ message: `Cannot reach RabbitMQ at ${address}: ${detail}${hint}` })
}

export const connectError = (endpoint: Endpoint, error: AmqpError): Errors.BrokerError =>
  brokerError(connectReason(endpoint, error))

export const channelError = ({ code, message }: AmqpError): Errors.BrokerError =>
  refusal(Number(code), / with message "(.*)"$/s.exec(message)?.[1] ?? message)
