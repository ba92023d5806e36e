import java.util.List;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * RocketMQ's own clients. The arguments are a name server, an access key, a secret key, a topic, and then one of:
 *
 * <ul>
 *   <li>{@code send HALF TIMED} sends one body in a transaction that stays open, and another on a timer of an hour;
 *   <li>{@code decide OPEN COMMITTED ROLLED_BACK} sends each body in a transaction that ends as its name says;
 *   <li>{@code push GROUP...} prints each message that each group gets;
 *   <li>{@code pop GROUP} prints each message, and never acknowledges it.
 * </ul>
 */
public class RocketClient {
    public static void main(String[] arguments) throws Exception {
        AclClientRPCHook login = new AclClientRPCHook(new SessionCredentials(arguments[1], arguments[2]));
        String topic = arguments[3];
        List<String> rest = List.of(arguments).subList(5, arguments.length);
        if (arguments[4].equals("send")) {
            TransactionMQProducer producer = producer(arguments[0], login);
            producer.sendMessageInTransaction(new Message(topic, rest.get(0).getBytes()), LocalTransactionState.UNKNOW);
            Message later = new Message(topic, rest.get(1).getBytes());
            later.setDelayTimeSec(3_600);
            producer.send(later);
        } else if (arguments[4].equals("decide")) {
            TransactionMQProducer producer = producer(arguments[0], login);
            producer.sendMessageInTransaction(new Message(topic, rest.get(0).getBytes()), LocalTransactionState.UNKNOW);
            producer.sendMessageInTransaction(new Message(topic, rest.get(1).getBytes()), LocalTransactionState.COMMIT_MESSAGE);
            producer.sendMessageInTransaction(new Message(topic, rest.get(2).getBytes()), LocalTransactionState.ROLLBACK_MESSAGE);
        } else {
            for (String group : rest) {
                consume(arguments[0], login, topic, group, arguments[4].equals("pop"));
            }
        }
        System.out.println("ready");
    }

    /** Each transaction ends in the state that is given with its message. */
    static TransactionMQProducer producer(String nameServer, AclClientRPCHook login) throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer("shop", login);
        producer.setNamesrvAddr(nameServer);
        producer.setSendMsgTimeout(30_000);
        producer.setTransactionListener(new TransactionListener() {
            public LocalTransactionState executeLocalTransaction(Message message, Object state) {
                return (LocalTransactionState) state;
            }

            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.UNKNOW;
            }
        });
        producer.start();
        return producer;
    }

    static void consume(String nameServer, AclClientRPCHook login, String topic, String group, boolean pops) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, login, new AllocateMessageQueueAveragely());
        consumer.setNamesrvAddr(nameServer);
        consumer.setClientRebalance(!pops);
        consumer.setPersistConsumerOffsetInterval(500);
        consumer.setPollNameServerInterval(1_000);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> System.out.println(group + " got " + new String(message.getBody())));
            while (pops) {
                java.util.concurrent.locks.LockSupport.park();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }
}
