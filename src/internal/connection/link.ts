// One connection, kept open: the first attempt, failover between hosts, and reconnecting on the user's Schedule.
import { toMillis } from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Redacted from "effect/Redacted"
import * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import type { Credentials } from "../../Broker.ts"
import * as Errors from "../../BrokerError.ts"
import type { Runtime } from "../runtime/runtime.ts"
import type { Watch } from "../runtime/watch.ts"
import { describe } from "../telemetry/causes.ts"
import * as Metrics from "../telemetry/metrics.ts"
import { printable } from "../telemetry/printable.ts"
import { brokerError, closed } from "../transport/errors.ts"
import type { Connection, Endpoint, Transport } from "../transport/transport.ts"
import { formatHost, reveal } from "./address.ts"
import { reconnectSchedule, type Settings } from "./settings.ts"

export type LinkState =
  | {
      readonly _tag: "Up"
      readonly connection: Connection
      readonly address: string
      readonly blocked?: string | undefined
    }
  | { readonly _tag: "Down"; readonly error: Errors.BrokerError }
  /** For good: reconnecting gave up, or the scope closed. */
  | { readonly _tag: "Ended"; readonly error: Errors.BrokerError }

/** Up, and not blocked by a resource alarm. */
export const isFlowing = (state: LinkState): state is Extract<LinkState, { _tag: "Up" }> & { blocked?: undefined } =>
  state._tag === "Up" && state.blocked === undefined

export interface Link {
  readonly state: LinkState
  readonly reconnects: number
  /** False when reconnecting is switched off. */
  readonly reopens: boolean
  /** Fails at once while the link is down. */
  readonly current: Effect.Effect<Connection, Errors.BrokerError>
  /** Waits while the link is down, and fails once it has ended. */
  readonly next: Effect.Effect<Connection, Errors.BrokerError>
}

export interface LinkOptions {
  readonly role: "publishing" | "consuming"
  readonly settings: Settings
  readonly transport: Transport
  readonly credentials: Effect.Effect<Credentials, unknown> | undefined
  readonly runtime: Runtime
  readonly watch: Watch
}

/** A connection that ends sooner than this does not reset the back-off. */
const HELD_MILLIS = 5000

const withCredentials = (
  endpoint: Endpoint,
  credentials: LinkOptions["credentials"],
  timeout: number
): Effect.Effect<Endpoint, Errors.BrokerError> =>
  credentials === undefined
    ? Effect.succeed(endpoint)
    : Effect.matchCauseEffect(Effect.timeout(credentials, timeout), {
        onSuccess: ({ password, username }) =>
          Effect.succeed({ ...endpoint, username, password: Redacted.make(reveal(password)) }),
        // Only the tag: the text of an error from a secret store may quote the secret.
        onFailure: (cause) => {
          const message = `The credentials Effect failed with ${printable(describe(cause).tag)}`
          return Effect.fail(brokerError(new Errors.CredentialsUnavailable({ message })))
        }
      })

/** One host's refusal says more than another's silence. */
const mostTelling = (errors: ReadonlyArray<Errors.BrokerError>): Errors.BrokerError =>
  errors.find((error) => error.reason._tag !== "Unreachable") ??
  brokerError(new Errors.Unreachable({ message: errors.map((error) => error.message).join("; ") }))

export const makeLink: (options: LinkOptions) => Effect.Effect<Link, Errors.BrokerError, Scope.Scope> =
  Effect.fnUntraced(function* ({ credentials, role, runtime, settings, transport, watch }) {
    const labels = { broker: settings.name, role }
    const [up, blocked, reconnected] = [Metrics.connected(labels), Metrics.blocked(labels), Metrics.reconnects(labels)]
    let state: LinkState = { _tag: "Down", error: closed() }
    let reconnects = 0
    let nextHost = 0

    const become = (next: LinkState): void => {
      state = next
      up.updateUnsafe(Number(next._tag === "Up"), runtime.context)
      blocked.updateUnsafe(Number(next._tag === "Up" && next.blocked !== undefined), runtime.context)
      watch.changed()
    }

    const onBlocked = (reason: string | undefined): void => {
      if (state._tag !== "Up") return
      become({ ...state, blocked: reason })
      runtime.log(
        reason === undefined
          ? Effect.logInfo(`RabbitMQ has unblocked the ${role} connection`)
          : Effect.logWarning(`RabbitMQ has blocked the ${role} connection: ${printable(reason)}`)
      )
    }

    const connect = (endpoint: Endpoint): Effect.Effect<void, Errors.BrokerError> =>
      Effect.suspend(() => {
        let ended: Errors.BrokerError | undefined
        let opened: Connection | undefined
        const onEnd = (error: Errors.BrokerError): void => {
          ended = error
          if (state._tag === "Up" && state.connection === opened) become({ _tag: "Down", error })
        }
        return Effect.flatMap(
          transport.connect({ endpoint, name: `${settings.name} (${role})`, onBlocked, onEnd }),
          (connection) => {
            if (ended !== undefined) return Effect.fail(ended)
            opened = connection
            become({ _tag: "Up", connection, address: formatHost(endpoint) })
            return Effect.void
          }
        )
      })

    const attempt = (endpoint: Endpoint): Effect.Effect<void, Errors.BrokerError> =>
      Effect.timeoutOrElse(connect(endpoint), {
        duration: settings.connectTimeout,
        orElse: () => {
          const message = `Cannot reach RabbitMQ at ${formatHost(endpoint)}: no answer in ${settings.connectTimeout} ms`
          return state._tag === "Up" ? Effect.void : Effect.fail(brokerError(new Errors.Unreachable({ message })))
        }
      })

    // Each round starts after the host that was tried last, which is the one just lost.
    const tryEveryHost = Effect.gen(function* () {
      const { endpoints } = settings
      const errors: Array<Errors.BrokerError> = []
      for (const endpoint of [...endpoints.slice(nextHost), ...endpoints.slice(0, nextHost)]) {
        nextHost = (nextHost + 1) % endpoints.length
        const result = yield* Effect.result(
          Effect.flatMap(withCredentials(endpoint, credentials, settings.connectTimeout), attempt)
        )
        if (result._tag === "Success") return
        errors.push(result.failure)
      }
      return yield* mostTelling(errors)
    })

    const first = Effect.suspend(() => {
      const until = runtime.now() + settings.waitAtStart
      const patience = Schedule.modifyDelay(reconnectSchedule({ initialDelay: 250, maxDelay: 5000 }), ({ duration }) =>
        Effect.sync(() => Math.max(0, Math.min(toMillis(duration), until - runtime.now())))
      )
      return Effect.retry(tryEveryHost, {
        schedule: patience,
        while: (error) => {
          const again = error.isRetryable && runtime.now() < until
          if (again) runtime.log(Effect.logWarning(`Waiting for RabbitMQ. ${error.message}`))
          return again
        }
      })
    })

    const giveUp = (last: Errors.BrokerError): void => {
      const why = settings.reconnect === undefined ? "Reconnecting is switched off" : "The reconnect schedule has ended"
      const error = brokerError(new Errors.GaveUp({ message: `${why}. ${last.message}`, cause: last }))
      become({ _tag: "Ended", error })
      runtime.log(Effect.logError(`The ${role} connection is down for good. ${error.message}`))
    }

    const keepOpen = Effect.gen(function* () {
      const schedule = settings.reconnect ?? Schedule.recurs(0)
      let step = yield* Schedule.toStepWithSleep(schedule)
      while (true) {
        const since = runtime.now()
        let error = yield* watch.until(() => state._tag === "Down" && state.error)
        runtime.log(Effect.logWarning(`Lost the ${role} connection. ${error.message}`))
        if (runtime.now() - since >= HELD_MILLIS) step = yield* Schedule.toStepWithSleep(schedule)
        while (true) {
          if (Exit.isFailure(yield* Effect.exit(step(error)))) return giveUp(error)
          const result = yield* Effect.result(tryEveryHost)
          if (result._tag === "Success") break
          error = result.failure
          become({ _tag: "Down", error })
          runtime.log(Effect.logWarning(`Could not restore the ${role} connection. ${error.message}`))
        }
        reconnects++
        reconnected.updateUnsafe(1, runtime.context)
        runtime.log(Effect.logInfo(`Restored the ${role} connection`))
      }
    })

    yield* Effect.addFinalizer(() => {
      const last = state
      if (last._tag !== "Ended") become({ _tag: "Ended", error: closed() })
      return last._tag === "Up" ? last.connection.close : Effect.void
    })
    reconnected.updateUnsafe(0, runtime.context)
    yield* first
    yield* Effect.forkScoped(keepOpen, { startImmediately: true })

    const outcome = (of: LinkState): Effect.Effect<Connection, Errors.BrokerError> =>
      of._tag === "Up" ? Effect.succeed(of.connection) : Effect.fail(of.error)

    return {
      get state() {
        return state
      },
      get reconnects() {
        return reconnects
      },
      reopens: settings.reconnect !== undefined,
      current: Effect.suspend(() => outcome(state)),
      next: Effect.flatMap(
        watch.until(() => state._tag !== "Down" && state),
        outcome
      )
    }
  })
