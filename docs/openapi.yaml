openapi: 3.1.0
info:
  title: Stockroom gateway
  version: "1"
  description: Takes orders from a shop's backend, which has authenticated the buyer.
security:
  - token: []
paths:
  /v1/sales:
    get:
      operationId: listSales
      summary: What is left of many sales. Archived ones are not listed.
      parameters:
        - { name: event, in: query, schema: { type: string } }
        - { name: tag, in: query, schema: { type: string } }
        - $ref: "#/components/parameters/IfNoneMatch"
      responses:
        "200":
          description: The sales, in the order in which people count.
          headers: &cached
            ETag: { description: "Weak: it covers all but the time.", schema: { type: string } }
            Cache-Control: { schema: { type: string } }
            Server-Time: { description: As `server_time`., schema: { type: string, format: date-time } }
          content:
            application/json: { schema: { $ref: "#/components/schemas/Sales" } }
        "304": &unchanged { description: Only the time has changed., headers: *cached }
        "400": { $ref: "#/components/responses/Answer", description: "`invalid`." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "403": { $ref: "#/components/responses/Answer", description: "`forbidden`: with no token, the request came from another site." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`: no sale has that event and tag." }
        "503": { $ref: "#/components/responses/Later", description: "`unavailable`." }
  /v1/sales/{sale}:
    get:
      operationId: showSale
      summary: What is left, at most a second old.
      parameters:
        - { name: sale, in: path, required: true, schema: { type: string } }
        - $ref: "#/components/parameters/IfNoneMatch"
      responses:
        "200":
          description: The sale.
          headers: *cached
          content:
            application/json: { schema: { $ref: "#/components/schemas/Sale" } }
        "304": *unchanged
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "403": { $ref: "#/components/responses/Answer", description: "`forbidden`: with no token, the request came from another site." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`." }
        "503": { $ref: "#/components/responses/Later", description: "`unavailable`." }
  /v1/sales/{sale}/orders:
    post:
      operationId: order
      summary: Ask for units. Repeating a request is safe.
      parameters:
        - { name: sale, in: path, required: true, schema: { type: string } }
        - name: Idempotency-Key
          in: header
          description: Tells a buyer's orders apart in a sale with `max_per_buyer`. Other sales ignore it.
          schema: { type: string }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [buyer]
              additionalProperties: false
              properties:
                buyer: { type: [string, integer], description: "Up to 128 bytes, compared byte for byte." }
                quantity: { type: integer, minimum: 1, default: 1 }
                device: { type: [string, integer] }
                ip: { type: string }
                idempotency_key: { type: [string, integer], description: In place of the header. }
      responses:
        "202": { $ref: "#/components/responses/Answer", description: "`accepted`, with `order_id`." }
        "409": { $ref: "#/components/responses/Answer", description: "`duplicate`, with the first `order_id`, or `limit_reached`." }
        "410": { $ref: "#/components/responses/Answer", description: "`sold_out` or `insufficient`, of the whole sale." }
        "403": { $ref: "#/components/responses/Answer", description: "`not_open`: early, paused or closed. Or `forbidden`: with no token, the request came from another site." }
        "429": { $ref: "#/components/responses/Later", description: "`rate_limited`." }
        "503": { $ref: "#/components/responses/Later", description: "`retry` while stock moves, or `unavailable`." }
        "400": { $ref: "#/components/responses/Answer", description: "`invalid`." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`." }
        "408": { $ref: "#/components/responses/Answer", description: "`too_slow`: the body took over 10 s." }
        "413": { $ref: "#/components/responses/Answer", description: "`too_large`: over 16 KiB." }
  /v1/orders/{id}:
    parameters:
      - $ref: "#/components/parameters/Order"
    get:
      operationId: lookUp
      summary: An order's status.
      responses:
        "200": { $ref: "#/components/responses/Answer", description: "`pending`, `unpaid`, `paid`, `released`, `refunded` or `refused`." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "403": { $ref: "#/components/responses/Answer", description: "`forbidden`: with no token, the request came from another site." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`." }
        "503": { $ref: "#/components/responses/Later", description: "`unavailable`." }
  /v1/orders/{id}/pay:
    parameters:
      - $ref: "#/components/parameters/Order"
    post:
      operationId: pay
      summary: Mark an order as paid.
      responses: &settled
        "200": { $ref: "#/components/responses/Answer", description: "Done, now or earlier." }
        "409": { $ref: "#/components/responses/Answer", description: "The order went another way, which `status` names." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "403": { $ref: "#/components/responses/Answer", description: "`forbidden`: with no token, the request came from another site." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`." }
        "503": { $ref: "#/components/responses/Later", description: "`retry` while it is pending, or `unavailable`." }
  /v1/orders/{id}/cancel:
    parameters:
      - $ref: "#/components/parameters/Order"
    post:
      operationId: cancel
      summary: Release an unpaid order's units.
      responses: *settled
  /v1/orders/{id}/refund:
    parameters:
      - $ref: "#/components/parameters/Order"
    post:
      operationId: refund
      summary: Take back a paid order. The first refund decides what becomes of its units.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                restock: { type: boolean, default: true, description: False writes the units off. }
      responses:
        "200": { $ref: "#/components/responses/Answer", description: "`refunded`, now or earlier, with `restocked`." }
        "409": { $ref: "#/components/responses/Answer", description: "It was not paid; `status` says what it is." }
        "400": { $ref: "#/components/responses/Answer", description: "`invalid`." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "403": { $ref: "#/components/responses/Answer", description: "`forbidden`: with no token, the request came from another site." }
        "404": { $ref: "#/components/responses/Answer", description: "`not_found`." }
        "408": { $ref: "#/components/responses/Answer", description: "`too_slow`." }
        "413": { $ref: "#/components/responses/Answer", description: "`too_large`." }
        "503": { $ref: "#/components/responses/Later", description: "`unavailable`." }
  /v1/order-changes:
    get:
      operationId: changes
      summary: Every change of every order, in the order of their commits.
      parameters:
        - { name: after, in: query, description: "A `next`, or a `seq`. Without it, from the start.", schema: { type: string } }
        - { name: limit, in: query, description: "At most 10,000 are given.", schema: { type: integer, minimum: 1, default: 1000 } }
        - { name: wait, in: query, description: "For news, as `20s` or `20`. At most a minute is waited.", schema: { type: string } }
      responses:
        "200":
          description: A page, which is empty if there is no news.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Changes" } }
        "409": { $ref: "#/components/responses/Answer", description: "`rewound`: the ledger lacks the change that the cursor names. `gap`: changes were deleted from it." }
        "400": { $ref: "#/components/responses/Answer", description: "`invalid`." }
        "401": { $ref: "#/components/responses/Answer", description: "`unauthorized`." }
        "403": { $ref: "#/components/responses/Answer", description: "`forbidden`: with no token, the request came from another site." }
        "503": { $ref: "#/components/responses/Later", description: "`unavailable`." }
  /openapi.yaml:
    get:
      operationId: contract
      summary: This file.
      security: []
      responses:
        "200": { description: The contract., content: { application/yaml: {} } }
  /healthz:
    get:
      operationId: health
      summary: The process is running.
      security: []
      responses:
        "200": { $ref: "#/components/responses/Answer", description: "`ok`." }
  /readyz:
    get:
      operationId: ready
      summary: Redis answers, so orders can be taken.
      security: []
      responses:
        "200": { $ref: "#/components/responses/Answer", description: "`ok`." }
        "503": { $ref: "#/components/responses/Later", description: "`unavailable`." }
components:
  securitySchemes:
    token: { type: http, scheme: bearer }
  parameters:
    Order: { name: id, in: path, required: true, schema: { type: string } }
    IfNoneMatch: { name: If-None-Match, in: header, schema: { type: string } }
  responses:
    Answer:
      description: An answer.
      content:
        application/json: { schema: { $ref: "#/components/schemas/Answer" } }
    Later:
      description: An answer that asks for a retry.
      headers:
        Retry-After: { description: Seconds., schema: { type: integer } }
      content:
        application/json: { schema: { $ref: "#/components/schemas/Answer" } }
  schemas:
    Answer:
      type: object
      required: [status]
      properties:
        status: { type: string }
        message: { type: string }
        order_id: { type: string }
        sale: { type: string }
        buyer: { type: string }
        quantity: { type: integer }
        restocked: { type: boolean }
    Sale:
      type: object
      required: [id, name, state, left, left_hidden, opens_at, closes_at, max_quantity, max_per_buyer]
      properties:
        id: { type: string }
        name: { type: [string, "null"] }
        state: { type: string, enum: [upcoming, open, paused, sold_out, closed] }
        left: { type: [integer, "null"], description: Null if it is hidden or not known. }
        left_hidden: { type: boolean }
        opens_at: { type: [string, "null"], format: date-time }
        closes_at: { type: [string, "null"], format: date-time }
        max_quantity: { type: integer }
        max_per_buyer: { type: [integer, "null"], description: Null where a buyer has one order. }
        server_time: { type: string, format: date-time, description: "The clock that opens and closes it. A list gives it once." }
    Sales:
      type: object
      required: [sales, server_time]
      properties:
        sales: { type: array, items: { $ref: "#/components/schemas/Sale" } }
        server_time: { type: string, format: date-time }
    Change:
      type: object
      required: [seq, order_id, sale, buyer, quantity, status, at]
      properties:
        seq: { type: integer }
        order_id: { type: string }
        sale: { type: string }
        buyer: { type: string }
        quantity: { type: integer }
        status: { type: string, enum: [unpaid, paid, released, refunded, refused] }
        message: { type: string, description: "Why it was released or refused, or what became of a refund's units." }
        restocked: { type: boolean }
        at: { type: string, format: date-time }
    Changes:
      type: object
      required: [changes, next]
      properties:
        changes: { type: array, items: { $ref: "#/components/schemas/Change" } }
        next: { type: string }
