// The words for what a broker refuses, shared by the transports.
import * as Errors from "../../BrokerError.ts"
import { withoutStack } from "../runtime/stack.ts"
import { printable } from "../telemetry/printable.ts"

export const brokerError = (reason: Errors.Reason): Errors.BrokerError => new Errors.BrokerError({ reason })

/**
 * For what is learnt in a socket's callbacks. Their stack tells a user nothing, and it holds the `this` of each call:
 * the error would keep a dead connection alive, with all that it had to send.
 */
const stackless = (reason: () => Errors.Reason): Errors.BrokerError => {
  const limit = withoutStack()
  try {
    return brokerError(reason())
  } finally {
    Error.stackTraceLimit = limit
  }
}

export const connectionLost = (message: string): Errors.BrokerError =>
  stackless(() => new Errors.ConnectionLost({ message: printable(message) }))

export const closed = (): Errors.BrokerError =>
  brokerError(new Errors.Closed({ message: "The Broker is closed. Use it only inside the scope of its layer" }))

const remedies = (kind: string): string =>
  kind === "queue"
    ? "use WorkQueue.external for a queue that is not yours, or empty and delete the queue"
    : "give an Exchange that is not yours declare: false, or delete the exchange"

const conflict = (text: string, kind: string, resource: string, argument: string): Errors.Reason =>
  new Errors.Conflict({
    resource,
    argument,
    message:
      `The ${kind} "${resource}" exists with another "${argument}" than its definition gives, and RabbitMQ cannot ` +
      `change it. Make the definition match, ${remedies(kind)}. The broker said: ${text}`
  })

const reasonOf = (code: number, text: string): Errors.Reason => {
  const [, argument, kind, resource] = /inequivalent arg '(.*?)' for (queue|exchange) '(.*)' in vhost/.exec(text) ?? []
  if (argument !== undefined && kind !== undefined && resource !== undefined) {
    return conflict(text, kind, resource, argument)
  }
  const [, size] = /message size (\d+) is larger than/.exec(text) ?? []
  if (size !== undefined) return new Errors.MessageTooLarge({ message: text, size: Number(size) })
  if (code === 403) return new Errors.AccessRefused({ message: `${text}. Check the user's permissions` })
  if (code === 404) {
    // A queue whose node is down gives this code too.
    const advice = /no (queue|exchange) '/.test(text) ? ". Check the name and the vhost, or have it declared first" : ""
    return new Errors.NotFound({ message: text + advice })
  }
  return new Errors.OperationRefused({ message: text })
}

/** Reads the reply code and text with which RabbitMQ closes a channel. */
export const refusal = (code: number, text: string): Errors.BrokerError =>
  stackless(() => reasonOf(code, printable(text)))
