import java.util.ArrayList;
import java.util.Arrays;

/** Eight threads move money under one lock and make garbage. The JVM handles a null pointer and a stack overflow. */
public class Bank {
  static final long[] accounts = new long[8];

  static int descend(int depth) {
    return descend(depth + 1) + 1;
  }

  static void transfer(int from) {
    for (int turn = 0; turn < 20_000; turn++) {
      int amount = ("amount " + turn).length() * from;
      synchronized (accounts) {
        accounts[from] -= amount;
        accounts[turn % accounts.length] += amount;
      }
    }
  }

  public static void main(String[] arguments) throws Exception {
    var threads = new ArrayList<Thread>();
    for (int account = 0; account < accounts.length; account++) {
      int from = account;
      threads.add(new Thread(() -> transfer(from)));
    }
    threads.forEach(Thread::start);
    for (Thread thread : threads) thread.join();
    System.gc();
    try {
      descend(0);
    } catch (StackOverflowError overflow) {
      System.out.println("stack overflow");
    }
    try {
      System.out.println(System.getProperty("no such property").length());
    } catch (NullPointerException missing) {
      System.out.println("null pointer");
    }
    System.out.println(Arrays.toString(accounts) + " " + new ProcessBuilder("false").start().waitFor());
  }
}
