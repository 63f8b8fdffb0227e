import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Properties;
import org.postgresql.PGConnection;
import org.postgresql.PGProperty;
import org.postgresql.replication.LogSequenceNumber;
import org.postgresql.replication.PGReplicationConnection;
import org.postgresql.replication.PGReplicationStream;
import org.postgresql.replication.fluent.ChainedCommonCreateSlotBuilder;

/** A replication client on pgjdbc. {@code mod.rs} describes its arguments and commands. */
final class Client {
    private final Connection connection;
    private final PGReplicationConnection replication;
    private final boolean isLogical;
    private PGReplicationStream stream;

    private Client(String port, boolean isLogical) throws SQLException {
        // The driver's manual asks for these settings on a replication connection.
        Properties settings = new Properties();
        PGProperty.USER.set(settings, "u");
        PGProperty.APPLICATION_NAME.set(settings, "a");
        PGProperty.ASSUME_MIN_SERVER_VERSION.set(settings, "9.4");
        PGProperty.REPLICATION.set(settings, isLogical ? "database" : "true");
        PGProperty.PREFER_QUERY_MODE.set(settings, "simple");
        connection = DriverManager.getConnection("jdbc:postgresql://127.0.0.1:" + port + "/log", settings);
        replication = connection.unwrap(PGConnection.class).getReplicationAPI();
        this.isLogical = isLogical;
    }

    public static void main(String[] args) throws IOException, SQLException {
        Client client = new Client(args[0], args[1].equals("logical"));
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ", 2);
            try {
                System.out.println(client.obey(words[0], words.length > 1 ? words[1] : ""));
            } catch (SQLException error) {
                System.out.println("error " + error.getSQLState() + " " + error.toString().replace('\n', ' '));
            }
        }
    }

    private String obey(String command, String argument) throws SQLException {
        switch (command) {
            case "sql":
                try (Statement statement = connection.createStatement()) {
                    statement.execute(argument);
                }
                return "ok";
            case "create":
                slot(argument).make();
                return "ok";
            case "create-temporary":
                slot(argument).withTemporaryOption().make();
                return "ok";
            case "start":
                start(argument.split(" ")[0], LogSequenceNumber.valueOf(argument.split(" ")[1]));
                return "ok";
            case "read":
                return stream.read().remaining() + " " + acknowledge(Long.parseLong(argument));
            case "idle":
                if (stream.readPending() != null) {
                    return "unexpected data";
                }
                acknowledge(0);
                return "ok";
            default:
                throw new IllegalArgumentException(command);
        }
    }

    private ChainedCommonCreateSlotBuilder<?> slot(String name) {
        return isLogical
                ? replication.createReplicationSlot().logical().withOutputPlugin("any").withSlotName(name)
                : replication.createReplicationSlot().physical().withSlotName(name);
    }

    private void start(String slot, LogSequenceNumber from) throws SQLException {
        stream = isLogical
                ? replication.replicationStream().logical().withSlotName(slot).withStartPosition(from)
                        .withSlotOption("unreleased", true).start()
                : replication.replicationStream().physical().withSlotName(slot).withStartPosition(from).start();
    }

    /** Acknowledges as the manual's examples do, and asks for a reply. */
    private long acknowledge(long excess) throws SQLException {
        LogSequenceNumber position = LogSequenceNumber.valueOf(stream.getLastReceiveLSN().asLong() + excess);
        stream.setAppliedLSN(position);
        stream.setFlushedLSN(position);
        stream.forceUpdateStatus();
        return position.asLong();
    }
}
