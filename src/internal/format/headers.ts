/** The headers that the library writes. Stored format. */
export const Header = {
  retryCount: "x-retry-count",
  requeueCount: "x-requeue-count",
  suspect: "x-crash-suspect",
  exchange: "x-original-exchange",
  routingKey: "x-original-routing-key",
  userId: "x-original-user-id",
  firstFailedAt: "x-first-failed-at",
  deadQueue: "x-dead-queue",
  deadAt: "x-dead-at",
  deadReason: "x-dead-reason",
  attempts: "x-dead-attempts",
  errorTag: "x-dead-error-tag",
  errorMessage: "x-dead-error-message"
} as const

/** Headers that RabbitMQ writes, or routes by. */
const brokers: ReadonlyArray<string> = [
  "CC",
  "BCC",
  "x-death",
  "x-delivery-count",
  "x-acquired-count",
  ...["first", "last"].flatMap((which) => ["queue", "reason", "exchange"].map((what) => `x-${which}-death-${what}`))
]

/** What a copy never takes over. */
export const reserved: ReadonlySet<string> = new Set([...Object.values(Header), ...brokers])
