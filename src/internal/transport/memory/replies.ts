// RabbitMQ's refusals, in its own words. The broker's side throws them, and the channel that asked ends.
import type { BrokerError } from "../../../BrokerError.ts"
import { refusal } from "../errors.ts"

export const resource = (kind: "queue" | "exchange", name: string): string => `${kind} '${name}' in vhost '/'`

export const accessRefused = (text: string): BrokerError => refusal(403, `ACCESS_REFUSED - ${text}`)

export const notFound = (kind: "queue" | "exchange", name: string): BrokerError =>
  refusal(404, `NOT_FOUND - no ${resource(kind, name)}`)

export const preconditionFailed = (text: string): BrokerError => refusal(406, `PRECONDITION_FAILED - ${text}`)

const quote = (value: unknown): string => (value === undefined ? "none" : `'${String(value)}'`)

export const inequivalent = (argument: string, of: string, received: unknown, current: unknown): BrokerError =>
  preconditionFailed(
    `inequivalent arg '${argument}' for ${of}: received ${quote(received)} but current is ${quote(current)}`
  )

export const invalidArgument = (argument: string, of: string, why: string): BrokerError =>
  preconditionFailed(`invalid arg '${argument}' for ${of}: ${why}`)

/** RabbitMQ might take it. Ignoring it would let a test pass that should not. */
export const notModelled = (what: string, of: string): BrokerError =>
  refusal(540, `NOT_IMPLEMENTED - the in-memory broker does not model ${what} for ${of}. Test this on RabbitMQ`)
